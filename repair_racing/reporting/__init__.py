"""HTML reports, tables and plots."""
