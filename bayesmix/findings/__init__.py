"""What a comparison found, and what that means in words. Plots and the report are drawn from this."""
