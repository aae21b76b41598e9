"""The command: parse, call one study, print."""
