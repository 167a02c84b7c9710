"""What the inspector's tests share."""

from greenroom.protocol.usage import ModelCall, Tokens


def priced(inputs, outputs, model="openai:gpt-4o"):
    """A piece of a reply that counts tokens under a model whose price is known."""
    return {"usage": Tokens({"input_tokens": inputs, "output_tokens": outputs}, [ModelCall(model)])}
