from bfsr_flower.protocol.answers import Bundled, Counts
from bfsr_flower.protocol.dialogue import Ask, among, together
from bfsr_flower.protocol.questions import Bundle, Request, Survey


def asking(*targets):
    heard = []
    for target in targets:
        answers = yield Ask(Request(Survey(target)), "fit")
        heard.append({site: own.values for site, own in answers.items()})
    return heard


def answer(request, site):
    if isinstance(request.question, Bundle):
        return Bundled(tuple(own and answer(own, site) for own in request.question.parts_for(site)))
    return Counts(request.question.target + site)


def test_dialogues_share_messages_and_each_hears_only_its_own_answers():
    inner = together(among(["n"], asking("c", "d", "e")), asking())
    dialogue, result, asked = together(asking("a", "b"), inner), None, []
    try:
        while ask := dialogue.send(result):
            asked.append(ask.sites)
            answers = {site: answer(ask.request, site) for site in ask.sites or "ns"}
            result = ask.result(ask.gist(answers))
    except StopIteration as stop:
        first, (second, third) = stop.value
    assert asked == [(), (), ("n",)]
    assert first == [{"n": "an", "s": "as"}, {"n": "bn", "s": "bs"}]
    assert (second, third) == ([{"n": "cn"}, {"n": "dn"}, {"n": "en"}], [])
