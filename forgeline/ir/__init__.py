"""The intermediate representation that every front end ends in."""
