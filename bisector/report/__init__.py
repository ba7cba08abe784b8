"""Text, JSON, Markdown and HTML: views of the journal."""
