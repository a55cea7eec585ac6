//! ROLL's YAML files: composed, typed and validated.
