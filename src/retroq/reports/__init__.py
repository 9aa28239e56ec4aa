"""A result as text, as figures and as a page."""
