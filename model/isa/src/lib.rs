//! The model's decoder of EU machine code.
