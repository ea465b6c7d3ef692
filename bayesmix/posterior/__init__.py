"""From draws to answers: relabelling, partitions, diagnostics and ArviZ."""
