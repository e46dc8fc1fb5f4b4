"""Random Jinja, for jinja_fixtures.py. Most of it is well typed, so that most of it renders."""

import random
import re
from typing import Any

VARIABLES: dict[str, Any] = {
    "s": " Éa, b\nß,c ",
    "t": "<a>'Σ ΑΣ\r\n\x1c\"",
    "i": 3,
    "big": 12345678901234567890,
    "f": 2.5,
    "nothing": None,
    "words": ["b", "A", "", "a", "10"],
    "numbers": [3, 1, 2, 1],
    "d": {"b": 1, "a": "x", "items": [1.0, None], "B": {"c": True}, "update": 1e-7},
    "rows": [{"k": "b", "n": 2}, {"k": "A", "n": 2, "o": None}, {"k": "a", "n": 1}],
    "x": "outer",
}

# A rule's choices have ";" between them. Those after ";;" may recurse, and so need depth left.
GRAMMAR = {
    "S": """s ; t ; 'a' ; '' ; ',' ; ' ' ; "b" 'c' ; 'é\\n' ; '<&>' ; ' 1_0 ' ; '-2.5e1' ; d.a ;
        x ;;
        $S + $S ; $A ~ $A ; ($S)[$I] ; ($S)[$O:$O] ; ($S)[$O:$O:$O] ; ($S) * $I ; ($A)|string ;
        ($A)|tojson ; ($A)|tojson(indent=$I) ; ($A)|tojson(true, separators=($S, $S)) ;
        ($D)|tojson(sort_keys=$B) ; ($S)|safe ; ($S)|e ; ($A)|trim ; ($S)|trim($S) ; ($A)|upper ;
        ($S)|lower ; ($S)|title ; ($S)|capitalize ; ($S)|reverse ; ($S)|replace($S, $A) ;
        ($S)|replace($S, $S, $O) ; ($L)|join($S) ; ($L)|join ; rows|join($S, attribute='k') ;
        ($S)|indent ; ($S)|indent($I, $B, blank=$B) ; ($S).strip() ; ($S).lstrip($S) ;
        ($S).rstrip($S) ; ($S).upper() ; ($S).lower() ; ($S).title() ; ($S).capitalize() ;
        ($S).replace($S, $S) ; ($S).replace($S, $S, $I) ; ($S).join(words) ; ($S).join($L) ;
        ($S).removeprefix($S) ; ($S).removesuffix($S) ; '{}{{{}'.format($A, $A) ;
        '{1}{k}{0}'.format($A, $S, k=$I) ; '%s%%' % ($A) ; '%d %r' % ($N, $A) ; '%s'|format($A) ;
        ($S)|first ; ($S)|last ; ($S if $B else $S)""",
    "I": """0 ; 1 ; 2 ; -1 ; -3 ; i ; 0x1_0 ; true ;; $I + $I ; $I - $I ; $I * $I ; $I // $I ;
        $I % $I ; ($I) ** 2 ; -($I) ; ($L)|length ; ($S)|length ; ($D)|count ; ($A)|int ;
        ($S)|int(7) ; ($I)|abs ; ($S).find($S) ; ($S).rfind($S, $O, $O) ; ($S).index($S) ;
        ($S).count($S) ; ($S).count($S, $O) ; ($S).find($S, $I) ; numbers.count($A) ;
        words.index($S) ; numbers|sum ; rows|sum('n', $I) ; numbers|max""",
    "O": "none ; 1 ; -1 ; -2 ; 40 ;; $I",
    "N": """f ; 0.1 ; 1e16 ; -0.0 ; i ;; $I ; $N + $N ; $N * $N ; $N / $N ; $N // $N ; $N % $N ;
        $N - $N ; -($N) ; ($A)|float ; ($N)|round ; ($N)|round(1) ; ($N)|round(1, 'ceil') ;
        ($N)|round(method='floor') ; ($N)|abs""",
    "B": """true ; False ;; not $A ; $A == $A ; $A != $A ; $S < $S ; $N <= $N < $N ; $L >= $L ;
        big > $N ; $S in $S ; $A in $L ; $A not in $D ; $B and $B ; $B or $B ; ($A) is $T ;
        ($A) is not $T ; ($A) is sameas true ; ($A) is sameas(none) ; ($I) is sameas $I ;
        ($I) is divisibleby 2 ; ($I) is odd ; ($N) is even ; ($A) is in words ; ($N) is gt($N) ;
        ($S).startswith($S) ; ($S).endswith(($S, $S)) ; ($S).startswith($S, $O, $O) ;
        ($S).isdigit() ; ($S).isspace() ; ($S).isalpha() ; ($S).isupper() ; ($A).$K is defined""",
    "T": """defined ; undefined ; none ; true ; false ; boolean ; integer ; float ; number ;
        string ; mapping ; sequence ; iterable ; callable ; lower ; escaped ;;""",
    "K": "a ; b ; k ; items ; update ; title ; index ; append ; get ; type ; _x ; 0 ;;",
    "L": """words ; numbers ; rows ; [] ; () ; d['items'] ;; [$A, $A] ; ($A,) ; ($A, $A) ; $L + $L ;
        ($L) * $I ; ($L)[$O:$O] ; ($L)[$O:$O:$O] ; ($G)|list ; ($A)|list ; ($S).split() ;
        ($S).split($S) ; ($S).split($S, $I) ; ($S).rsplit($S, $I) ; ($S).split(maxsplit=$I) ;
        ($S).rsplit(none, $I) ; ($S).splitlines($B) ; ($S).partition($S) ; ($S).rpartition($S) ;
        ($L)|sort ; words|sort($B, $B) ; rows|sort(attribute='n,k', reverse=$B) ; ($D)|dictsort ;
        ($D)|dictsort($B, 'value', $B) ; ($D).keys() ; ($D).values() ; ($D).items()""",
    "G": """range(3) ; rows|map(attribute='o', default=0) ;; range($I, $I, $I) ; ($D)|items ;
        ($L)|reverse ; ($G)|reverse ; ($L)|unique ; ($L)|map('string') ; ($G)|select ;
        ($A)|map('replace', $S, $S) ; ($L)|map(attribute='$K') ; ($L)|reject('$T') ;
        ($L)|select('in', $L) ; rows|selectattr('k', 'equalto', $S) ; ($L)|rejectattr('$K') ;
        rows|selectattr('o', '$T') ; rows|unique($B, 'k') ; $L""",
    "D": """d ; {} ; d.B ; rows[1] ;; {$S: $A, $S: $A} ; {$A: $A, 1: $A} ; dict($D, k=$A) ;
        dict(($D).items())""",
    "A": """missing ; nothing ; big ; x ; y ; ns.v ;; $S ; $S ; $I ; $N ; $B ; $L ; $D ; ($A).$K ;
        ($A)['$K'] ; ($A)[$A] ; ($L)[$I] ; ($D).get($A) ; ($D).get($S, $A) ; ($A)|default($A) ;
        ($A)|d($A, true) ; ($A or $A) ; ($A and $A) ; ($A if $A) ; ($G)|first ; ($L)|last ;
        ($L)|min ; rows|max(attribute='k') ; $A + $A ; ($G) is $T ; (1 if $G else 0)""",
    "V": "x ; y ;;",
    "LOOP": """index ; index0 ; first ; last ; length ; revindex ; revindex0 ; previtem ; nextitem ;
        cycle(1, 2) ; changed(x) ;;""",
    "BLOCK": """{{ x }} ; {{ y }} ; {{ ns.v }} ; {% set $V = 1 %} ; {% set $V = x ~ y %} ;;
        $BLOCK$BLOCK ; $BLOCK$BLOCK$BLOCK ; $TEXT$BLOCK$TEXT ; {{$W $A $W}} ; {#$W a }} $W#} ;
        {%$W set $V = $A $W%} ; {% set x, y = y, $A %} ; {% set ns.v = $A %} ;
        {% set $V %}$BLOCK{% endset %} ; {% set $V | upper %}$BLOCK{% endset %} ;
        {%$W if $B $W%}$BLOCK{%$W endif $W%} ;
        {% if $A %}$BLOCK{% elif $B %}$BLOCK{% else %}$BLOCK{% endif %} ;
        {% for $V in $G %}$BODY{% endfor %} ; {% for x, y in ($D)|items %}$BODY{% endfor %} ;
        {% for $V in $L if $B %}$BODY{% else %}$BLOCK{% endfor %} ;
        {% for $V in numbers if ns.v != 1 %}$BODY{% set ns.v = x %}{% endfor %} ;
        {% set g = $G %}{{ g|first }}$BLOCK{{ g|list }} ;
        {% generation %}$BLOCK{% endgeneration %} ;
        {% filter trim|replace('1', 2) %}$BLOCK{% endfilter %} ;
        {% macro m(a, $V=$A) %}$BLOCK{{ a }}{% endmacro %}$BLOCK{{ m($GIVEN) }} ;
        {% macro v(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ v($GIVEN) }} ;
        {% macro c() %}$BLOCK{{ caller($A) }}{% endmacro %}{% call(y) c() %}$BLOCK{% endcall %}""",
    "BODY": """{{ loop.$LOOP }} ; {{ x }}{% set x = 2 %} ; {{ y }}{% set y = loop.index %} ;;
        $BLOCK ; $BODY$BODY ; {% if $B %}{% break %}{% endif %}$BODY ;
        $BODY{% if loop.$LOOP %}{% continue %}{% endif %}""",
    "GIVEN": "1 ; a=1 ;; $A, $A ; $A, x=$A ; *$L ; 1, **{'y': $A}",
    "W": " ;  ;  ; - ;;",
    "TEXT": "a ; ␣ ; ⏎ ; ⏎␣␣ ; ␣⏎⏎ ; { ⏎ ;;",
}


def expand(rng: random.Random, rule: str, depth: int) -> str:
    leaves, _, branches = GRAMMAR[rule].partition(";;")
    choices = branches if branches and depth > 0 and rng.random() < 0.8 else leaves
    choice = rng.choice(choices.split(";")).strip()
    return re.sub(r"\$([A-Z]+)", lambda found: expand(rng, found[1], depth - 1), choice)


def program(rng: random.Random) -> str:
    if rng.random() < 0.6:
        return "{{ " + expand(rng, rng.choice("SSINBLA"), rng.randint(1, 3)) + " }}"
    blocks = "".join(expand(rng, "BLOCK", rng.randint(1, 3)) for _ in range(2))
    return "{% set ns = namespace() %}" + blocks.replace("␣", " ").replace("⏎", "\n")
