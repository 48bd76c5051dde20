"""Moves 2,000 scattered pages of 32 KiB over all near adapters. The two engines would be in two servers."""

import numpy
import railgauge

PAGE = 32 << 10

# The secret is in RAILGAUGE_SECRET.
with railgauge.Engine(shared_memory=False) as prefill, railgauge.Engine(shared_memory=False) as decode:
    peer = decode.connect(prefill.listen("127.0.0.1:0"))
    source = prefill.register(numpy.full((4000, PAGE), 7, numpy.uint8))
    cache = numpy.zeros((6000, PAGE), numpy.uint8)
    target = decode.register(cache, "writable")

    # The ticket is a short string, which goes to the writer with the request.
    ticket, landing = peer.expect(target.pages(PAGE, range(0, 6000, 3)))
    prefill.write(ticket, source.pages(PAGE, range(0, 4000, 2))).wait()
    landing.wait()
    print((cache == 7).all(axis=1).sum(), "pages landed over", len(peer.paths()), "rails")
