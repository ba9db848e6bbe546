"""The classes that models return, and their saved form."""
