"""Sample files: where they are, which format each has, and their rows as blocks of columns."""
