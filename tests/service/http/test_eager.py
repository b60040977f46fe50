import asyncio

from flowgauge.service.http.eager import Promise, resume


def test_a_settled_promise_resumes_its_coroutine_at_once():
    first, second, seen = Promise(), Promise(), []

    async def request():
        seen.append(await first)
        try:
            await second
        except KeyError as error:
            seen.append(error)

    resume(request())
    assert seen == []
    first.set_result("rows")
    assert seen == ["rows"]
    second.set_exception(error := KeyError())
    assert seen == ["rows", error]


def test_it_may_await_sleeps_threads_and_locks():
    async def request(lock, result):
        await asyncio.sleep(0)
        async with lock:
            try:
                await asyncio.to_thread(int, "x")
            except ValueError:
                result.set_result(await asyncio.to_thread(int, "7"))

    async def scenario():
        lock, results = asyncio.Lock(), [asyncio.Future(), asyncio.Future()]
        for result in results:
            resume(request(lock, result))
        return await asyncio.wait_for(asyncio.gather(*results), 60)

    assert asyncio.run(scenario()) == [7, 7]


def test_a_failing_coroutine_does_not_stop_whoever_resumed_it(caplog):
    promise = Promise()

    async def request():
        return 1 / await promise

    resume(request())
    promise.set_result(0)
    assert "ZeroDivisionError" in caplog.text
