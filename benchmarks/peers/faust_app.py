"""An ordinary Faust agent, one event at a time and at least once: python faust_app.py count ADDRESS PREFIX"""

import asyncio
import logging
import sys

import faust
import uvloop
from joining import NO_COUNTS, UNSEEN, merged, recounted

logging.disable(
    logging.INFO
)  # at any --loglevel, Faust builds debug records for each event and then drops them
asyncio.set_event_loop(uvloop.new_event_loop())
_, address, prefix = sys.argv[1:]
app = faust.App(
    prefix,
    key_serializer="raw",
    broker=f"kafka://{address}",
    store="rocksdb://",
    producer_linger=0.1,  # by default, each change of a table is a produce request of its own
    topic_partitions=4,
    topic_disable_leader=True,
    web_enabled=False,
)
ids, counts, reports = app.Table("ids"), app.Table("counts"), app.topic(f"{prefix}.counts")


@app.agent(app.topic(f"{prefix}.events"))
async def count(events):
    async for event in events:
        action = event["action_id"]
        if "request_id" not in event:
            await reports.send(key=action.encode(), value=counts.get(action, NO_COUNTS))
            continue
        key = f"{event['request_id']}\0{event['customer_id']}\0{action}"
        old = ids.get(key, UNSEEN)
        if new := merged(old, event):
            ids[key] = new
            counts[action] = recounted(counts.get(action, NO_COUNTS), old, new)


sys.argv[1:] = ["worker", "--loglevel", "warn"]
app.main()
