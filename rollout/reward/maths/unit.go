package maths

import (
	"slices"
	"strings"
)

// units maps each spelling of a unit to its name. A single letter keeps its case; the others are in lower case.
var units = func() map[string]string {
	names := map[string]string{"mph": "mile/hour", "kph": "km/hour"}
	for line := range strings.SplitSeq(`mm millimeter millimetre; cm centimeter centimetre 厘米; dm decimeter; meter m metre 米;
		km kilometer kilometre 千米 公里; nm nanometer; inch in inches; foot ft feet; yard yd; mile mi; acre; hectare; unit;
		mg milligram; gram g 克; kg kgs kilogram kilo 千克; pound lb lbs £; ounce oz; ton tonne;
		ml milliliter millilitre; liter l L litre; gallon gal; quart; pint; cup;
		ms millisecond; second s sec 秒; minute min mins 分钟; hour h hr hrs 小时; day 天; week; month; year yr; am; pm;
		dollar $ usd; cent ¢; euro € eur; yuan ¥ 元; rupee ₹; percent %; degree ° deg 度; radian rad;
		celsius C; fahrenheit F; kelvin K; newton N; joule J; kj; watt W; kw; kwh; volt V; hertz hz; pascal pa; kpa; mole mol; ev; kb; mb; gb; tb`, ";") {
		spellings := strings.Fields(line)
		for _, s := range spellings {
			if names[s] = spellings[0]; len(s) > 3 {
				names[s+"s"] = spellings[0]
			}
		}
	}
	return names
}()

var (
	money    = setOf("dollar cent euro yuan rupee")
	ordinals = setOf("st nd rd th")
	// scales are powers of ten that are written as words.
	scales = map[string]int64{"hundred": 1e2, "thousand": 1e3, "万": 1e4, "million": 1e6, "亿": 1e8, "billion": 1e9, "trillion": 1e12}
	// alterations change or deny the number that they follow, so they cannot be passed over as "apples" can.
	alterations = setOf(`squared cubed factorial plus minus divided halves third thirds fourths fifths tenths hundredths
		is isn't not wrong incorrect`)
)

func unitOf(t token) string {
	if len(t.text) == 1 {
		return units[t.text]
	}
	return units[t.key]
}

// unitName returns the unit that the words after a number start with, or "" if it is not a known one.
func unitName(words tokens) string {
	var name, power string
	for i := 0; i < len(words); i++ {
		switch t := words[i]; {
		case t.is("square", "sq"):
			power = "2"
		case t.is("cubic", "cu"):
			power = "3"
		case t.is("squared"):
			name += "2"
		case t.is("cubed"):
			name += "3"
		case (t.kind == numeral || t.is("-")) && name != "": // an exponent
			name += t.text
		case t.is("per", "/") && name != "" && !money[name] && unitOf(words.at(i+1)) != "":
			name += "/"
		case t.is(".", "^", "{", "}"):
		case name == "degree" && slices.Contains([]string{"celsius", "fahrenheit"}, unitOf(t)):
			name = unitOf(t)
		case unitOf(t) != "" && (name == "" || strings.HasSuffix(name, "/")) && (!t.is("in") || words.at(i+1).kind != word):
			name, power = name+unitOf(t)+power, ""
		default:
			return name
		}
	}
	return name
}

// sameUnit is true unless both are known and differ. Nothing is converted: a question says which unit it wants.
func sameUnit(a, b string) bool {
	return covers(a, b) || covers(b, a)
}

// covers reports whether a vague unit, such as "square units", may mean an exact one.
func covers(vague, exact string) bool {
	switch vague {
	case "", "unit", exact:
		return true
	case "unit2", "unit3":
		return strings.HasSuffix(exact, vague[len("unit"):])
	case "degree":
		return exact == "celsius" || exact == "fahrenheit"
	}
	return false
}

// withLetterUnit reads the letter of "5 m" or "5 m/s" as a unit, where it could also be a variable.
// It reads that of "5m" so only if glued is set, and never that of "5K". It returns nil if there is no such letter.
func withLetterUnit(ts tokens, glued bool) tokens {
	i := len(ts)
	for j := len(ts) - 1; j > 0; j-- {
		if t := ts[j]; t.kind == letter && unitOf(t) != "" {
			i = j
		} else if t.kind != word && !t.is("/", "^", "{", "}") && (!t.is("2", "3") || !ts[j-1].is("^", "{")) {
			break
		}
	}
	if before := ts.at(i - 1); i == len(ts) || before.kind != numeral && !before.is("}", "π") || !ts[i].spaced && (!glued || ts[i].is("K")) {
		return nil
	}
	ts = slices.Clone(ts)
	for ; i < len(ts); i++ {
		if ts[i].kind == letter {
			ts[i] = newToken(word, ts[i].text)
		}
	}
	return ts
}
