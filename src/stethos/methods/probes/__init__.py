"""Probes: small models fitted to frozen states, many at a time. `contract` says what they share."""
