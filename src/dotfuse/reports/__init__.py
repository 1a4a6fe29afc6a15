"""What an executable tells about itself, as text and as a page."""
