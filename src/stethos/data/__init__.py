"""Users' tables, treebanks and chats, and the bundled examples."""
