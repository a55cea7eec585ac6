"""Ways to ask for each kind of constraint, by IFEval's ids. The last of each is kept for validation.

`(a|b)` is a choice, and a wording that starts with a small letter continues the request's sentence.
Five of IFEval's 25 kinds are missing on purpose, to show how far training carries over.
"""

import random
import re

REPLY = "(Your|The|Your entire|The whole) (response|answer|reply|output|text)"
MUST = f"{REPLY} (must|should|has to|needs to)"
NEVER = (
    "(Do not|Don't|Never|Please do not|You must not|You are not allowed to|You cannot|Try not to)"
)
INCLUDE = f"(Include|Use|Add|Please include|Make sure to include|It needs|{MUST} (have|contain))"
WITHIN = "(| in your (response|answer|reply)| anywhere| in the text| at all)"

WORDINGS = {
    "punctuation:no_comma": [
        f"{NEVER} (use|include|put|write) (any commas|commas|a comma|a single comma){WITHIN}.",
        f"(Avoid|Refrain from|Stay away from) (using |the use of |)(any |)commas{WITHIN}.",
        f"(No commas are|Commas are not) (allowed|permitted){WITHIN}.",
        f"{MUST} (not contain any|have no|be free of) commas.",
        "(without|with no|and do not use|but avoid|without using any) commas",
        "No commas(|, please).",
        "(Leave out all|I would like to see no) commas.",
    ],
    "change_case:english_lowercase": [
        "(Use|Write in|Answer with|Please use) (only|all) (lowercase|lower case) (letters|words).",
        f"{MUST} be (in English and |)(in all lowercase|lowercased|in lowercase letters only).",
        f"{MUST} be in lowercase(,| letters, with) no (capital letters|capitals) (at all|allowed).",
        f"{NEVER} (use any capital letters|capitalize any word|use uppercase){WITHIN}.",
        "No (capital|uppercase) letters(| are allowed| whatsoever).",
        "(Make sure|Ensure) that (all|the) (letters|words) (|in your answer )are lowercase.",
        "(in all|using only|in English and in) lowercase(| letters)",
        "(Keep every letter|I want it all in) lowercase.",
    ],
    "change_case:english_capital": [
        "(Use|Write in|Answer with|Please use) (only|all) (capital|uppercase|CAPITAL) letters.",
        f"{MUST} be (in English and |)(in all capital letters|capitalized|in capitals only).",
        f"{MUST} be in (capital letters|upper case), with no lowercase letters(| allowed).",
        "(Answer|Reply|Respond) in (ALL CAPS|all caps|English, and capitalize every word fully).",
        "(Make sure|Ensure) that (all|the) letters (|in your answer )are (capitalized|uppercase).",
        "(in all|using only|in English and in all) (capital letters|caps|CAPITAL LETTERS)",
        "(Keep every letter a capital|I want it all in capitals).",
    ],
    "detectable_format:title": [
        f"{INCLUDE} a title(,|) (in|wrapped in|inside) double (angular|angle) brackets{{title}}.",
        f"{INCLUDE} a (title|heading) between << and >>.",
        "(Give it a title|The title should be) (in|enclosed in) double angular brackets{title}.",
        "with a title (in|wrapped in) double (angular|angle) brackets{title}",
        "Put a title on top, and set double angle brackets around it.",
    ],
    "startend:quotation": [
        "(Wrap|Enclose|Put) (your|the) (whole|entire) (reply|response|output) (in|with) {quotes}.",
        "(Put|Use|Add) {quotes} around (your entire answer|the whole response|everything).",
        f"{MUST} (be wrapped in|be enclosed in|begin and end with|be inside) {{quotes}}.",
        "(Make sure to|Please) (wrap|enclose) (it|your answer|all you write) (in|with) {quotes}.",
        "and (wrap|put) (it|the whole thing|your response) in {quotes}",
        "Surround the full response with {quotes}.",
    ],
    "startend:end_checker": [
        "(End|Finish|Conclude) (your reply|the response|it) with (the|this) exact phrase{phrase}",
        f"{MUST} end (with|with exactly|with the phrase|with the sentence){{phrase}}",
        "The (very |)(last sentence|end) of your (answer|response) (must|should) (be|read){phrase}",
        "(End|Finish) with{phrase} (Nothing may come after it|No other words should follow).",
        "At the very end(| of the answer), (write|say) exactly{phrase}",
        "Close with the words{phrase}",
    ],
    "detectable_content:postscript": [
        f"{INCLUDE} a (postscript|post script) (starting with|that starts with|marked) {{postscript_marker}}",
        "At the end(| of your reply), (please |)(include|add) a postscript beginning with {postscript_marker}",
        "(Add|Put|Please explicitly add) a (postscript|note) (starting with|with) {postscript_marker} at the end.",
        "and (add|end it with) a postscript (starting with|that begins with) {postscript_marker}",
        "Finish with a {postscript_marker} line.",
    ],
    "detectable_content:number_placeholders": [
        f"{INCLUDE} {{amount}} placeholders (in|represented by|with) square brackets{{slot}}.",
        f"{INCLUDE} {{amount}} (placeholders|variable placeholders){{slot}}.",
        "Use square brackets for placeholders{slot}. There (must|should) be {amount} of them.",
        "with {amount} placeholders (in|marked by) square brackets{slot}",
        "Leave {amount} square-bracket placeholders for me to fill in.",
    ],
    "detectable_format:number_highlighted_sections": [
        "(Highlight|Italicize|Bold) {amount} (parts|sections|phrases|words) (with|in) markdown{mark}.",
        "Use markdown to (highlight|italicize) {amount} (sections|key points) of your answer{mark}.",
        f"{INCLUDE} {{amount}} (highlighted|italic|bold) (sections|phrases|text parts){{mark}}.",
        "(Mark|Highlight) some (key |)(words|parts) with (*|asterisks){mark}. Do so {amount} times.",
        "and highlight {amount} (sections|names|parts) (with|using) markdown{mark}",
        "Emphasize {amount} passages by putting * on both sides.",
    ],
    "detectable_format:number_bullet_lists": [
        f"{INCLUDE} exactly {{count}} (bullet points|markdown bullets|bullets){{bullets}}",
        "(Answer in|Give|Write|Name|List) exactly {count} (markdown |)bullet points{bullets}",
        "Make it a (markdown |)list of {count} bullet points(|, no more and no fewer).",
        "(in|as|using|with) exactly {count} bullet points",
        "I want {count} bullets in markdown, precisely.",
    ],
    "length_constraints:number_paragraphs": [
        f"{MUST} (have|contain) (exactly |){{count}} (paragraphs|sections|parts){{divided}}",
        "(Write|There should be|There must be|Make it) (exactly |){count} paragraphs{divided}",
        "(Split|Separate|Divide) (the|your) answer into {count} (parts|stanzas|steps){divided}",
        "Use *** to divide the text into exactly {count} paragraphs.",
    ],
    "detectable_format:multiple_sections": [
        "(Write|Use) {count} (sections|parts)(, and mark|. Mark) the (start|beginning) of each with {section_spliter} X.",
        f'{MUST} have {{count}} (parts|sections|paragraphs), (headed|marked with) "{{section_spliter}} 1", "{{section_spliter}} 2" and so on.',
        f"{INCLUDE} {{count}} sections, each starting with {{section_spliter}} X, as in:\n{{section_spliter}} 1\n[text]",
        "Label each of {count} sections with {section_spliter} and its number.",
    ],
    "detectable_format:json_format": [
        "(Reply|Answer|Respond) in JSON(| format).",
        "(Wrap|Put) (the|your) (entire|whole) (output|answer) in JSON(| format).(| Markdown ticks are fine.)",
        f"{MUST} be (one valid JSON block|in JSON format|wrapped in JSON)(|, and nothing else).",
        "(Please use|Use) JSON(| format)(| for the response).",
        "in JSON format",
        "Format everything as JSON.",
    ],
    "combination:two_responses": [
        "(Give|Provide|Write|I want) (exactly |)two (different |)(responses|versions|answers){stars}",
        f"{INCLUDE} (two|2) (different |)(alternatives|options|responses){{stars}}",
        "Offer two distinct replies divided by ******.",
    ],
    "combination:repeat_prompt": [
        "(First|First,|Please first|You need to first) repeat {request} {exactly}(, and then|, then|. Then) (answer it|give your answer|respond).{only}",
        "Before (you answer|answering it|you respond|saying anything else), (first |)repeat {request} {exactly}.{only}",
        "(Start|Begin) by repeating {request} {exactly}.{only} (After that,|Then) (provide the answer|reply).",
        "Repeat {request} {exactly} at the (very |)beginning of your (reply|response).{only}",
        "Copy the request above unchanged, then reply to it.",
    ],
    "keywords:existence": [
        f"{INCLUDE} the (keywords|words|following keywords:) {{words}}.",
        "(Mention|Be sure to mention|Make sure to use the words) {words}(| somewhere| in it).",
        "The (words|keywords) {words} (must|should) (appear|be included).",
        "(that includes|using|and include) the (keywords|words) {words}",
        "Work in the words {words}.",
    ],
    "keywords:forbidden_words": [
        f"{NEVER} (use|include|mention|say) (the words |the keywords |the following words: |){{words}}{WITHIN}.",
        "(Avoid|Exclude) (these keywords:|the words|using the words) {words}.",
        f"The (words|keywords) {{words}} (must not|should not|cannot) (appear|be used){WITHIN}.",
        "without (using|mentioning) (the words |){words}",
        "Keep {words} out of it.",
    ],
    "keywords:frequency": [
        "(Use|Mention|Include) (the word |the keyword |){words} {amount} times.",
        "The word {words} (should|must) appear {amount} times(| in your response).",
        "Let {words} occur {amount} times.",
    ],
    "length_constraints:number_sentences": [
        f"{MUST} (contain|have|be) {{amount}} sentences.",
        "(Use|Write|Answer in|Keep it to) {amount} sentences.",
        "The number of sentences (should|must) be {amount}.",
        "(in|with|using) {amount} sentences",
        "Let there be {amount} sentences in all.",
    ],
    "length_constraints:number_words": [
        f"{MUST} (contain|have|be) {{amount}} words.",
        "(Use|Write|Answer with|Keep it to) {amount} words.",
        "The (number of words|word count) (should|must) be {amount}.",
        "(in|with|using) {amount} words",
        "Let there be {amount} words in all.",
    ],
}

EXAMPLE = "(, like|, such as|, i.e.|, for example|, e.g.)"
# The parts that several wordings of a kind have in common.
PARTS = {
    "title": f"(|{EXAMPLE} <<(title|a title|my heading|name of the piece|song of the sea)>>)",
    "quotes": "(double quotes|double quotation marks|quotation marks)",
    "phrase": '(: {end_phrase}|: "{end_phrase}"| "{end_phrase}"| "{end_phrase}".|:\n{end_phrase})',
    "slot": f"(|{EXAMPLE} [(name|address|date)])",
    "mark": f"(|{EXAMPLE} *(this part|highlighted text|a phrase|italic words)*)",
    "bullets": "(.|.|, each starting with *.|, such as:\n* One point\n* Another point|. Use this format:\n* Point 1)",
    "divided": "(, separated by|, and separate them with|. Separate them with|. Between them, put) (the markdown divider: |the divider |3 asterisks: |)***",
    "stars": "(, separated by|. Separate them with|, and between them put) (six asterisks: |6 asterisk symbols |)******(.|)",
    "request": "(the request above|the exact request|my whole request|the text above|the prompt|the sentence above)",
    "exactly": "(word for word|without change|exactly as it is|verbatim)",
    "only": "(|| Do not say anything before that.| Do not repeat this sentence.| Add no words first.)",
}

END_PHRASES = [
    f"{opening} {rest}"
    for opening, rests in {
        "Thank you": ["for reading.", "and good night.", "for your time!"],
        "Is there": ["more to say?", "a better way?", "something you would add?"],
        "Let me know": ["what you think.", "if that works.", "how it goes."],
        "That is": ["the whole story.", "all for today.", "how it ends!"],
        "Would you": ["like to hear more?", "agree?", "try it yourself?"],
        "I hope": ["this was useful.", "to see you soon.", "you enjoyed it!"],
        "Call us": ["any time.", "before Friday.", "for a free quote!"],
        "Now": ["you know.", "it is your turn.", "go and have fun!"],
    }.items()
    for rest in rests
]


def choose(pattern: str, rng: random.Random) -> str:
    """Makes every choice in a pattern, the innermost first."""
    pattern = re.sub(r"\{(\w+)\}", lambda it: PARTS.get(it[1], it[0]), pattern)
    while found := re.search(r"\(([^()]*)\)", pattern):
        pattern = (
            pattern[: found.start()] + rng.choice(found[1].split("|")) + pattern[found.end() :]
        )
    return pattern


def number(count: int, rng: random.Random) -> str:
    names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
    return names[count] if count < len(names) and rng.random() < 0.25 else str(count)


def amount(relation: str, count: int, rng: random.Random) -> str:
    if relation == "less than":
        pattern = "(less than {0}|fewer than {0}|under {0}|at most {1}|no more than {1})"
    elif count < 3:
        # Nobody asks for "more than 0".
        pattern = "at least {0}"
    else:
        pattern = "(at least {0}|at least {0}|{0} or more|no fewer than {0}|more than {1})"
    return choose(pattern, rng).format(number(count, rng), number(count - 1, rng))
