"""From what the user asks for to everything that a study is about."""
