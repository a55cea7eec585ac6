"""Requests without constraints: a form, filled with a topic."""

import random

TOPICS = """\
keeping bees on a roof|the history of the bicycle|a lighthouse keeper's last winter|baking sourdough
how vaccines work|a night train across the Alps|learning the cello as an adult|coral reefs
the fall of Constantinople|saving for a first home|a dog who is afraid of rain|solar panels
a village chess club|the water cycle|working night shifts|a lost umbrella|volcanoes in Iceland
growing tomatoes on a balcony|the printing press|a robot that paints|choosing a mattress
the rules of cricket|a family reunion|black holes|running a first marathon|street food in Bangkok
a haunted library|recycling glass|the Silk Road|a new brand of oat milk|teaching a child to swim
migrating geese|a broken dishwasher|jazz in New Orleans|password managers|an island without cars
Marie Curie|a camping trip gone wrong|inflation|second-hand clothes|the moons of Jupiter
a small bakery's opening day|sleep and memory|Genghis Khan|a smart doorbell|desert plants
moving to Lisbon|a dragon who collects spoons|public libraries|knitting|the Roman aqueducts
a software update that failed|green tea|a school science fair|penguins|negotiating a salary
the Apollo missions|a grandmother's garden|electric buses|Frida Kahlo|hiking in Patagonia
a noisy neighbour|quantum computers|an old pirate's map|yoga for beginners|the Nile
a waterproof backpack|remote teamwork|octopuses|the French Revolution|a cat who runs a hotel
renting versus buying|earthquakes|a charity concert|the game of Go|wind farms at sea
a wedding on a farm|learning Korean|Viking ships|a delayed parcel|mushrooms|being a nurse
a time traveller's first mistake|online privacy|the Amazon rainforest|a rooftop cinema|chocolate
Nelson Mandela|fixing a flat tyre|a museum of toys|climate and farming|a football final
a shy astronaut|compound interest|autumn in Kyoto|a budgeting app|wolves|public speaking
the invention of radio|a stolen painting|healthy school lunches|glaciers|a barber shop
Jane Austen's novels|volunteering at a shelter|a city on Mars|traffic jams|olive oil
a retiring teacher|video game design|the Great Wall|a picnic by the lake|antibiotics
an honest politician|photography at night|a start-up that rents tools|elephants|the Olympic Games
two rival magicians|cleaning up a river|ancient Egypt|a pair of running shoes|stress before exams
a fishing village|machine translation|thunderstorms|a birthday surprise|democracy in Athens
Beethoven|a cruise to Alaska|a talking mirror|composting|the stock market|a junior accountant
butterflies|a bridge under repair|friendship|the deep sea|a vegetarian restaurant|Mount Kenya
a detective on holiday|first aid|origami|the telephone|a snowed-in airport|horses|tax returns"""

FORMS = """\
Write a short story about {}.|Write a poem about {}.|Tell me about {}.|Write an essay on {}.
Draft a blog post about {}.|What should I know about {}?|Why do people care about {}?
Compose an email to my manager about {}.|Write a letter to an old friend about {}.
Can you give me an overview of {}?|Write song lyrics about {}.|Come up with an advert for {}.
I have to give a talk on {} tomorrow. What could I say?|Describe {}.|Make up a riddle about {}.
Write a news article about {}.|What are the good and the bad sides of {}?
Create an outline for a report on {}.|Write a funny dialogue between two people about {}.
My nephew keeps asking about {}. Help me explain it to him.|Give me some advice on {}.
Write a review of a book about {}.|Summarize the main facts about {}.|Write a limerick on {}.
Please write a social media post about {}.|I need a cover letter that mentions my interest in {}.
Suggest a few names for a podcast about {}, and explain them.|Plan a weekend around {}.
Write a project proposal on {}.|How would you teach a class about {}?|Tell a joke about {}.
Pretend that you are a tour guide, and talk about {}.|Write a diary entry about {}.
Turn this note into a full paragraph: "Some thoughts on {}, to be continued."
Rewrite this in a more formal style: "hey, i really wanna know more about {}, it's so cool"
Is it worth learning about {}? Explain why.|Write a rap about {}.|Write a speech about {}.
Criticize this claim: "Nobody needs to think about {}."|Write a quiz about {}.
We are preparing a newsletter, and this month's theme is {}. Could you write the opening piece?
Write an encyclopedia entry on {}.|Invent a film plot that involves {}.
What are common mistakes that people make about {}?|Write a product description inspired by {}.
Write a resume for someone who is an expert on {}.|Explain {} in simple terms.
Write a long, detailed article on {} for a Sunday paper.|How has {} changed over the years?
Could you draft a tweet about {}?|List the things that matter most about {}, and say why.
Write a fairy tale in which a child learns about {}.|What would a historian say about {}?
Make up a conversation between a teacher and a student on {}.|Write a sonnet about {}.
I am writing a novel, and one chapter deals with {}. Suggest what could happen in it.
Expand this sentence into a story: "It all began with {}, and nobody saw it coming."
Is the following true or false? "Everyone is an expert on {}." Give your reasons.
Write a job posting for a writer who will cover {}.|Give me a step-by-step guide to {}.
Our company, Brightwell Ltd, is making a film about {}. Write a pitch for investors.
Write a complaint to the editor about last week's piece on {}.|Why does {} matter?
Translate this into plainer English: "The matter of {} warrants further deliberation."
Write a template for an invitation to an evening about {}.|Recommend ways to learn about {}.
What is the best way to introduce {} to a class of 10-year-olds?|Write an ode to {}.
My friend Sam says that {} is boring. Write a reply that changes Sam's mind.
Prepare some interview questions for a guest who knows all about {}.
Improve this opening line, and go on from there: "This text is about {}."
Write the script of a two-minute video on {}.|Who would be interested in {}, and why?
Create a brochure for an exhibition on {}, which opens in London on May 3rd.
Give feedback on my idea: a board game about {}.|Write a press release about {}."""

ASIDES = """\
It is for teenagers.|Keep the tone cheerful.|Make it sound professional.|Be creative.
My readers are retired engineers.|Use a dramatic style.|It should suit young children.
Make it a little sarcastic.|Assume that I am a beginner.|Sound like an excited fan.
Give concrete examples.|I want it to be persuasive.|Do not be boring.|Avoid jargon.
You don't have to be accurate.|Your answer should be easy to read.|Include an anecdote if you can.
Make sure that it is polite.|Start with the most important point.|Use the style of Dickens.
It will be read aloud to about 40 people.|Try to be funny, but not rude.|Thanks!"""

OPENINGS = """\
Hi!|I need your help.|You are an experienced writer.|I have a deadline at 5 pm, and no ideas.
My name is Priya, and I teach at a school in Leeds.|This is for a club that meets twice a month.
I run a small shop, and my customers like to have something to read while they wait.
Here is a task for you.|We're putting together a website (it's called "Odds & Ends").
I asked two colleagues, but neither of them could help me.|Imagine that it's 1985.
My daughter is 12 years old, and she has homework to do.|English is not my first language.
Our team of 6 has been arguing about this all week, so let's settle it."""


def items(text: str) -> list[str]:
    return text.replace("\n", "|").split("|")


def request(rng: random.Random, held_out: bool) -> tuple[str, str]:
    """A request and its topic. Every eighth topic and form is kept for validation."""
    form, topic = (
        rng.choice([it for at, it in enumerate(items(text)) if (at % 8 == 7) == held_out])
        for text in (FORMS, TOPICS)
    )
    return form.format(topic), topic


def with_context(request: str, rng: random.Random) -> str:
    """Adds sentences that are no constraints, so that the model learns to tell those that are."""
    opening = rng.sample(items(OPENINGS), rng.random() < 0.15)
    asides = rng.sample(items(ASIDES), rng.choice([0, 0, 0, 0, 1, 1, 2]))
    return " ".join([*opening, request, *asides])
