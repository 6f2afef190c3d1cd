"""What the HTML and SVG reports share."""
