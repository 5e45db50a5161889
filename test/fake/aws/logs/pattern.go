package logs

import (
	"encoding/json"
	"slices"
	"strings"
)

// Pattern is a parsed filter pattern.
type Pattern struct {
	// root is nil for the empty pattern, which matches everything.
	root predicate
}

// predicate tests a decoded JSON document.
type predicate func(document any) bool

// Matches reports whether a log message passes the filter. A JSON pattern matches only JSON.
func (p Pattern) Matches(message string) bool {
	if p.root == nil {
		return true
	}
	var document any
	return json.Unmarshal([]byte(message), &document) == nil && p.root(document)
}

// selectorSegment is one part of a selector: a key, every element of an array, or else an index.
type selectorSegment struct {
	key        string
	index      int
	isWildcard bool
}

type selector []selectorSegment

func (s selector) findValues(value any) []any {
	if len(s) == 0 {
		return []any{value}
	}
	segment, rest := s[0], s[1:]
	object, _ := value.(map[string]any)
	if child, exists := object[segment.key]; exists && segment.key != "" {
		return rest.findValues(child)
	}
	var values []any
	array, _ := value.([]any)
	for index, element := range array {
		if segment.key == "" && (segment.isWildcard || index == segment.index) {
			values = append(values, rest.findValues(element)...)
		}
	}
	return values
}

// newPredicate returns a predicate that is false if the field is missing, so even != does not match a missing field.
func (s selector) newPredicate(test func(value any) bool) predicate {
	return func(document any) bool { return slices.ContainsFunc(s.findValues(document), test) }
}

func compareNumbers(value float64, operator string, operand float64) bool {
	switch operator {
	case "=":
		return value == operand
	case "!=":
		return value != operand
	case "<":
		return value < operand
	case "<=":
		return value <= operand
	case ">":
		return value > operand
	default:
		return value >= operand
	}
}

// matchesWildcard matches text against a pattern in which * matches any substring.
func matchesWildcard(pattern, text string) bool {
	prefix, rest, hasWildcard := strings.Cut(pattern, "*")
	if !hasWildcard {
		return text == pattern
	}
	text, ok := strings.CutPrefix(text, prefix)
	for i := 0; ok && i <= len(text); i++ {
		if matchesWildcard(rest, text[i:]) {
			return true
		}
	}
	return false
}
