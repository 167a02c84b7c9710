"""Agents mounted in FastAPI, for two tenants that cannot reach each other's."""

from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

import greenroom
from greenroom.server import Access, create_app

TENANTS = {"Bearer acme-key": "acme", "Bearer globex-key": "globex"}  # Stands for the application's own sign-in.
rt = greenroom.Runtime()


async def authorize(request: Request) -> Access | None:
    tenant = TENANTS.get(request.headers.get("authorization", ""))
    return Access(tenant=tenant, kinds=["support"], context={"tenant": tenant}) if tenant else None


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with rt:  # The agents run on the application's loop.
        rt.define("support", system="You answer support tickets.")
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/agents", create_app(rt, authorize=authorize))

if __name__ == "__main__":
    with TestClient(app) as client:
        acme, globex = ({"authorization": key} for key in TENANTS)
        ticket = {"agent": "support/acme:ticket-17"}
        reply = client.post("/agents/api/chat", params=ticket, json={"message": "It is broken."}, headers=acme)
        print(reply.json()["content"])
        for who, headers, expected in [("acme", acme, 200), ("globex", globex, 404), ("a stranger", {}, 401)]:
            status = client.get("/agents/api/history", params=ticket, headers=headers).status_code
            print(f"{who} asks for acme's history: {status}")
            assert status == expected
