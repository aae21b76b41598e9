"""Does the model represent this label, and where?"""
