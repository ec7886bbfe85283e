"""The first release's schema, which the later revisions start from. A new database is made from tables.py."""

revision = "1"
down_revision = None
