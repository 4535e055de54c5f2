"""What a link is, how it is called and charged, and the links that stand around other links."""
