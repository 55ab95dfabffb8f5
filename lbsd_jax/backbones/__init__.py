"""A `BackboneSpec` in each file: all that the rest of the package knows of a backbone."""
