"""One folder per question: its procedure, its result and its figures."""
