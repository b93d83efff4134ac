//! GPU commands, batch buffers and the submission ring, over plain memory.
