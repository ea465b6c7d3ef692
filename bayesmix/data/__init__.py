"""Tables and files in, clean arrays out."""
