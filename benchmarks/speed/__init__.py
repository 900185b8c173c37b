"""Times every command, verb, method and stage, beside its peers."""
