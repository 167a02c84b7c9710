"""Model servers over HTTP. Transport, retries and errors are written once; a provider is only its translation."""
