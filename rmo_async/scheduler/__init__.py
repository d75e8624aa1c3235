"""Runs a method against oracles. This is the life of one call, which is most of the scheduler.

A method yields requests, such as "ask oracle 0 about items 2 and 5 on prompt 17", and waits for
their replies. `run.py` steps the method, and everything else happens between two of its steps.

1. The request becomes a *ticket* (`queries.py`), which holds the same question by name. Tickets
   stand in one queue, in the order asked (`queue.py`).
2. The ticket goes to its oracle's *lane* (`lane.py`), which first looks in the journal
   (`lookup.py`). If the verdict is there, the ticket is answered, and we skip to step 6.
3. Otherwise the ticket is tied to a *call* (`call.py`), which is the thing that is paid for. One
   call can serve many tickets, as when a judge puts six answers in order. A lane has as many
   workers as its oracle's `concurrency`, and the next free one takes the call to the `Caller`.
4. The `Caller` (`caller.py`) reserves the most that the call could cost (`money.py`), and waits
   until the server is up and has room (`endpoint.py`). It commits the reservation to the journal,
   so that a crash cannot hide what was spent. Only then does it await `Oracle.compare`.
5. What comes back is checked (`outcomes.py`) and *settled* (`settlement.py`): the real cost
   replaces the reservation, and the verdict is stored. After a fault that may pass, the call goes
   back to step 4.
6. The queue gives up its answered tickets from the front. Each is counted, and stored as a *vote*
   for the reports (`votes.py`), and the method is sent its reply.

Replies keep the order asked because slow verdicts may differ from fast ones, and a test that read
only the fast ones would be biased. Money is handed out in that order too, so none is spent on a
reply that the method could never reach.

Three kinds of call differ only in step 4. A call to people has no timeout, and costs nothing until
someone votes. Calls to a batch API are gathered, submitted together and collected later, perhaps by
another run (`batches.py`). `simulate` makes each call at once, with no event loop (`offline.py`). A
live model's answer is a call as well. A verdict's key depends on the answers, so a worker buys
those before step 2, through the oracle's context (`context.py`).

Before the first step, `job.py` checks the arguments, `identity.py` checks that no oracle has
changed, and `resumption.py` decides what the job takes over from earlier runs. Any part can stop
the run, through the `RunState` that they all share. Nothing more is sent after that, the calls in
flight are awaited and stored, and `claims.py` turns the method's last estimate into the result.
"""
