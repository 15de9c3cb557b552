from cachegate.storage import counter_retries
from cachegate.storage.counter_retries import CounterRetryQueue
from cachegate.storage.table import Add, Key


def test_adds_to_one_item_are_merged_and_a_loss_stays_a_loss():
    queue = CounterRetryQueue()
    queue.put(
        [Add(Key("a"), {"n": 1, "saved": -5}, expires=1), Add(Key("a"), {"n": 1, "saved": 2, "hit": 1}, expires=2)]
    )
    assert queue.take_all() == [Add(Key("a"), {"n": 2, "saved": -3, "hit": 1}, expires=2)]
    assert queue.take_all() == []


def test_they_are_bounded_and_retried_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(counter_retries, "_EVERY_SECONDS", 3600)
    queue = CounterRetryQueue()
    queue.put(Add(Key(str(number)), {"n": 1}) for number in range(counter_retries.MAX_ITEMS + 1))
    assert [len(part) for part in (queue.take_batch(), queue.take_batch())] == [16, 0]
    assert len(queue.take_all()) == counter_retries.MAX_ITEMS - 16


def test_a_conditional_add_is_never_kept():
    queue = CounterRetryQueue()
    queue.put([Add(Key("a"), {"n": 1}, within={"n": (0, 3)})])
    assert queue.take_all() == []
