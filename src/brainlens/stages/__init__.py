"""Steps that methods share. Arrays go in and arrays come out."""
