"""One check per exercise, simplest case first, so the first failure isolates the error."""
