"""What each family of jobs shows in its report, drawn from small tables and from the first rows of large ones."""
