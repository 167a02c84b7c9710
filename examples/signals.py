"""The application signals a shop, whose script signals a warehouse."""

from queue import Queue

import pydantic

import greenroom


class Order(pydantic.BaseModel):
    id: int
    rush: bool = False


SHOP = """
async function onPaid(payment) {
  await host.signal("warehouse", "placed", { id: payment.order, rush: payment.cents > 10000 });
}
"""

packed = Queue[Order]()
with greenroom.Runtime() as rt:
    warehouse = rt.spawn("warehouse", signals=[greenroom.Signal("placed", packed.put, schema=Order)])
    shop = rt.spawn("shop", script=SHOP, peers=["warehouse"], signals=[greenroom.Signal("paid", "onPaid")])
    shop.signal("paid", {"order": 7, "cents": 25000})
    print("Packed:", packed.get())
    try:
        warehouse.signal("placed", {"id": "seven"})
    except greenroom.UsageError as error:
        print("Refused:", error)
