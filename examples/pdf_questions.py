"""A question about a PDF, with a typed answer. A scripted model stands in for one that reads documents."""

from pydantic import BaseModel

import greenroom
from greenroom.testing import ScriptedModel


class Answer(BaseModel):
    text: str
    page: int


model = ScriptedModel('{"text": "Three months, in writing.", "page": 4}')  # Or "anthropic:claude-sonnet-5-6".
lease = greenroom.Document("https://example.com/lease.pdf")  # Or a Path, or bytes.
answer = greenroom.run(["How much notice must I give?", lease], llm=model, output=Answer).output
print(f"{answer.text} (page {answer.page})")
