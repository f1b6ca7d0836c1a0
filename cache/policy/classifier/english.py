"""English cues. `lexicon.py` explains the cues and the notation; an apostrophe is written as a space."""

from cache.policy.classifier.lexicon import Cue

ENGLISH: dict[Cue, str] = {
    "idiom": """
        electric/electrical/alternating/direct/ocean/eddy/rip current, voltage and current,
        current and voltage, current directory/branch/thread/row/file/line/user/node/element/working,
        in order, order by/of, word/alphabetical/ascending/descending/reverse/sort/higher/byte order,
        price elasticity/ceiling/floor/discrimination, open source, prime/real number/numbers,
        work life balance, white balance, balance sheet/of, z/f/bleu score, f 1 score, under the weather,
        status code/codes/quo, usa today, fake news, good/bad news, for now, from now on, now that,
        in/for today s world/society/economy, oh my, in my opinion, world war i, i e, i o, my sql,
        i have a question, i was wondering, i am/m wondering/curious/trying/looking/sorry, weather and climate,
        climate and weather, if/when/once/after i, if/when/once/after my""",
    "day": """
        today, todays, tonight, yesterday, yesterdays, tomorrow, tomorrows, tmrw, last night,
        this morning/afternoon/evening, this/next/last/coming week/weekend/month/quarter/year,
        this/next/last/coming monday/tuesday/wednesday/thursday/friday/saturday/sunday,
        day/days/week/weeks ago, days/weeks from now, days/weeks/long until/till, days left until/till/in,
        what day/date/month/year is it, current date/year/month, what is/s the date, of the day""",
    "today": "today, todays, tonight, this morning/afternoon/evening",
    "now": "now, currently, current, at the moment, at present, presently, real time, realtime, still, atm",
    "live": """
        what time is it, what time it is, current/local time, the time now/in, the time right now, time is it,
        is it raining/snowing/sunny/windy, is it cold/hot/warm outside/out, will it rain/snow,
        going to rain/snow, need an umbrella, who is/s winning/leading/online, who is/s on call,
        live score/scores/price/prices/status/traffic/rate/rates, in stock, out of stock, sold out,
        order/delivery/shipping/shipment/flight/refund/server/system/service/application status,
        status of the/order/flight/ticket, track order/package/parcel, next bus/train/subway/ferry,
        trading at, on time today, site/website/server/service/api/app down, an outage, any outage/outages,
        seats/tickets/rooms/tables/spots/slots left/available, where is/s order/flight, where am i""",
    "gauge": """
        weather, forecast, exchange rate/rates, stock/share/gold/oil/gas/bitcoin/btc/eth/ethereum price/prices,
        price of bitcoin/btc/ethereum/eth/gold/oil/silver, is bitcoin/btc/ethereum worth, much is bitcoin,
        market cap, the traffic, traffic on/like/to, air quality, the score, wait/waiting time, uv index,
        usd/eur/gbp/jpy/krw/dollar/dollars/euro/euros/yen to/in usd/eur/gbp/jpy/krw/dollars/euros/won/yen,
        temperature outside, the temperature in, nasdaq, dow jones, s p 500, kospi""",
    "state": """
        open, closed, available, availability, price, prices, cost, costs, rate, rates, worth, temperature,
        down, online, offline, busy, crowded, delayed, delay, delays, running, status, traffic, score, stock,
        stocks, shares, market, queue, wait, load, usage, rain, raining, snow, snowing, cold, hot, humidity,
        trending, happening, playing, bitcoin, outage, how much""",
    "changing": """
        who is/s/are the, who leads/runs/owns/coaches/manages/holds/plays, ceo, cto, cfo, president,
        prime minister, chancellor, mayor, governor, chairman, coach, pope, champion, champions, population,
        richest, best, cheapest, newest, most popular/valuable/expensive/followed, world record, ranking,
        how old is, net worth, minimum wage, inflation rate, gdp, tax, fee, fees, salary, next, upcoming,
        version, schedule, hours, sale, discount, married, dating, alive, tallest building, last, visa""",
    "news": """
        news, headlines, headline, breaking, latest, recent, recently, lately, these days, nowadays, so far,
        announce, announced, announcement, election results, polls, who won the game/match, this season,
        trending, standings, update/updates on, current events/affairs, going on, just released/happened""",
    "mine": "my, our, mine",
    "me": "i, we, me",
    "story": """
        i am/m/was/have/ve/had/got/live/work/feel/earn/weigh/own/owe/take/did/didn/haven/just/never/recently,
        i paid/bought/ordered/lost/made/sent/received/tried/booked/moved/spent/signed/applied/used/returned,
        i transferred/withdrew/deposited/noticed/cancelled/canceled/requested/left/found/see/still/already,
        am/was/did/have i, we ordered/paid/booked/bought, about me, charged/billed me, call me, my name,
        why is/was/has/did/does/isn/wasn/hasn/didn/doesn/won/are/were my, why isn/wasn/hasn/didn/doesn/won t my,
        what/when/who/which is/s/was/are/were my, show/list/summarize/summarise my, show/tell/give me my,
        many do i have, for me personally, ordered by me""",
    "private": """
        salary, income, rent, mortgage, debt, savings, landlord, boss, manager, coworker, colleague, doctor,
        wife, husband, partner, girlfriend, boyfriend, son, daughter, kid, kids, child, baby, toddler, mom,
        mother, dad, father, sister, brother, friend, neighbor, neighbour, family, dog, cat, birthday, resume,
        diagnosis, symptoms, blood, medication, prescription, results, grades, lease, contract, situation,
        age, weight, calendar, schedule, meeting, meetings, inbox, statement, history, address, phone number""",
    "record": """
        order, orders, package, parcel, delivery, shipment, refund, payment, payments, transfer, transaction,
        transactions, deposit, withdrawal, top up, card, account, ticket, booking, reservation, appointment,
        flight, application, claim, request, subscription, invoice, bill, money, cash, driver, ride, food,
        job, build, deployment, return, purchase, item, loan, paycheck, cheque, funds""",
    "progress": """
        status, where is/s/are, pending, yet, still, arrive, arrived, arriving, shipped, delivered, dispatched,
        track, eta, when will, approved, processed, confirmed, gone/go/went through, on time, on its way,
        delayed, late, stuck, ready, due, active, showing, show/shown up, cleared, finished, get here, latest,
        recent, not received, t received, been received/sent/cancelled/canceled/issued/paid, waiting""",
    "amount": """
        my/our balance/balances/points/miles/usage/quota/portfolio/cart/credits/position,
        my account/bank/card/current/checking/savings/remaining/available/credit/wallet balance,
        my reward/rewards/loyalty points, i have left/remaining, do i owe, have i used/spent, money do i have,
        points/miles/credits/messages/emails do i have, is/left in my account/wallet/cart, i have any new/unread""",
    "howto": """
        how to, how do/can/should/would/could i/we/you, how does/can one, way/ways/steps to, instructions,
        where do/can i, tutorial, guide, what do/should i do, is it possible to, can i, walk me through,
        how i can, what do i need""",
    "product": """
        api, sdk, cli, error, exception, install, configure, configuration, syntax, function, method, command,
        parameter, flag, python, javascript, typescript, java, rust, sql, git, docker, kubernetes, kubectl,
        linux, bash, regex, react, css, html, json, yaml, http, redis, postgres, nginx, excel, npm, pip,
        pandas, numpy, aws, docs, documentation, manual, settings, password, login, policy, warranty, terms,
        do you support/accept/offer/ship, endpoint, plugin, app, troubleshoot, firmware""",
    "concept": """
        what is/s a/an, define, definition, meaning, mean, means, stand/stands for, explain, why is/are/do/does,
        difference/differences between, what causes/caused/determines/affects/makes, work, works, calculated,
        measured, determined, formed, made of, affect, affects, origin, theory, principle, typical, typically,
        usually, average, in general""",
    "past": """
        who/what/when/where/why/how/which was/were/did, what year, history of, historical, ancient, century,
        who wrote/painted/invented/discovered/composed/founded/built/directed/created, born, died, invented,
        discovered, founded, yesterday, last night/week/month/year, ago""",
    "timeless": """
        capital, boiling/melting/freezing point, boil, speed of, formula, theorem, equation, square root,
        derivative, integral, times, plus, minus, divided, multiplied, percent of, factorial, pi, triangle,
        planet, planets, moon, moons, sun, earth, solar system, gravity, atom, atomic, element, chemical,
        molecule, dna, cell, cells, bones, human body, organ, species, mammal, animal, photosynthesis, ocean,
        river, mountain, mount, desert, continent, continents, language, war, empire, dynasty, novel, author,
        synonym, antonym, plural, tense, located, how tall/far/deep, are in a/an, are there in a/an,
        meters, kilometers, miles in, inches, ounces, celsius, fahrenheit""",
    "task": """
        write, draft, compose, rewrite, translate, summarize, summarise, proofread, joke, poem, story, haiku,
        recommend, suggest, brainstorm, imagine, pretend, do you think, your favorite/favourite/name""",
}
