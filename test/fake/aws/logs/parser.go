package logs

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The quotas of one filter pattern.
const (
	maxPatternLength     = 1024
	maxRegexCount        = 2
	maxWildcardSelectors = 3
)

var (
	// The last alternative matches any other character as a token, which the parser rejects.
	tokenSyntax    = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|%[^%]*%|\$[\w.\[\]*-]*|&&|\|\||[!<>]=|[\w*.+-]+|\S`)
	selectorSyntax = regexp.MustCompile(`^\$(?:\.[\w-]+|\[\d{1,9}\]|\[\*\])+$`)
	segmentSyntax  = regexp.MustCompile(`\.([\w-]+)|\[(\d+|\*)\]`)
	regexSyntax    = regexp.MustCompile(`^%[\w:#=@/;,^$?\[\]{}|\\*+.-]+%$`)
	unquotedSyntax = regexp.MustCompile(`^[\w*]+$`)
	numberSyntax   = regexp.MustCompile(`^[+-]?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?$`)
)

// ParsePattern parses the JSON filter syntax. It rejects the syntaxes for unstructured logs.
func ParsePattern(source string) (Pattern, error) {
	if len(source) > maxPatternLength {
		return Pattern{}, fmt.Errorf("filter pattern has %d characters, over the limit of %d", len(source), maxPatternLength)
	}
	p := &parser{tokens: tokenSyntax.FindAllString(source, -1)}
	if len(p.tokens) == 0 {
		return Pattern{}, nil
	}
	root, err := p.parseEnclosed("{", "}")
	if err == nil {
		err = p.expect("")
	}
	if p.regexCount > maxRegexCount || p.wildcardCount > maxWildcardSelectors {
		err = fmt.Errorf("%d regular expressions and %d wildcard selectors exceed the limits of %d and %d",
			p.regexCount, p.wildcardCount, maxRegexCount, maxWildcardSelectors)
	}
	if err != nil {
		return Pattern{}, fmt.Errorf("invalid filter pattern: %w", err)
	}
	return Pattern{root: root}, nil
}

type parser struct {
	tokens                    []string
	regexCount, wildcardCount int
}

// peek returns the empty string at the end of the pattern.
func (p *parser) peek() string {
	if len(p.tokens) == 0 {
		return ""
	}
	return p.tokens[0]
}

func (p *parser) next() string {
	token := p.peek()
	if token != "" {
		p.tokens = p.tokens[1:]
	}
	return token
}

func (p *parser) expect(expected string) error {
	if actual := p.next(); actual != expected {
		return fmt.Errorf("expected %q, found %q", expected, actual)
	}
	return nil
}

func (p *parser) parseEnclosed(opening, closing string) (predicate, error) {
	if err := p.expect(opening); err != nil {
		return nil, err
	}
	alternatives, err := p.parseSeparated("||", p.parseConjunction)
	if err != nil {
		return nil, err
	}
	return func(document any) bool {
		return slices.ContainsFunc(alternatives, func(test predicate) bool { return test(document) })
	}, p.expect(closing)
}

func (p *parser) parseConjunction() (predicate, error) {
	terms, err := p.parseSeparated("&&", p.parseTerm)
	return func(document any) bool {
		return !slices.ContainsFunc(terms, func(test predicate) bool { return !test(document) })
	}, err
}

func (p *parser) parseSeparated(operator string, parse func() (predicate, error)) ([]predicate, error) {
	var operands []predicate
	for {
		operand, err := parse()
		if err != nil {
			return nil, err
		}
		operands = append(operands, operand)
		if p.peek() != operator {
			return operands, nil
		}
		p.next()
	}
}

func (p *parser) parseTerm() (predicate, error) {
	if p.peek() == "(" {
		return p.parseEnclosed("(", ")")
	}
	p.wildcardCount += strings.Count(p.peek(), "[*]")
	field, err := parseSelector(p.next())
	if err != nil {
		return nil, err
	}
	switch operator := p.next(); operator {
	case "NOT":
		return func(document any) bool {
			return len(field.findValues(document)) == 0
		}, p.expect("EXISTS")
	case "IS":
		keyword := p.next()
		constant, ok := map[string]any{"NULL": nil, "TRUE": true, "FALSE": false}[keyword]
		if !ok {
			return nil, fmt.Errorf("expected NULL, TRUE or FALSE, found %q", keyword)
		}
		return field.newPredicate(func(value any) bool { return value == constant }), nil
	case "=", "!=", "<", "<=", ">", ">=":
		if strings.HasPrefix(p.peek(), "%") {
			p.regexCount++
			return newRegexComparison(field, operator, p.next())
		}
		return newComparison(field, operator, p.next())
	default:
		return nil, fmt.Errorf("expected an operator, found %q", operator)
	}
}

func newComparison(field selector, operator, operand string) (predicate, error) {
	if numberSyntax.MatchString(operand) {
		expected, err := strconv.ParseFloat(operand, 64)
		return field.newPredicate(func(value any) bool {
			number, ok := value.(float64)
			return ok && compareNumbers(number, operator, expected)
		}), err
	}
	if operator != "=" && operator != "!=" {
		return nil, fmt.Errorf("operator %s requires a number, found %q", operator, operand)
	}
	if len(operand) > 1 && operand[0] == '"' {
		operand = strings.ReplaceAll(operand[1:len(operand)-1], `\"`, `"`)
	} else if !unquotedSyntax.MatchString(operand) {
		return nil, fmt.Errorf("expected a word or a quoted string, found %q", operand)
	}
	return field.newPredicate(func(value any) bool {
		text, ok := value.(string)
		return ok && matchesWildcard(operand, text) == (operator == "=")
	}), nil
}

func newRegexComparison(field selector, operator, operand string) (predicate, error) {
	if operator != "=" || !regexSyntax.MatchString(operand) {
		return nil, fmt.Errorf("expected = and a regular expression of supported characters, found %s %q", operator, operand)
	}
	expression, err := regexp.Compile(strings.Trim(operand, "%"))
	return field.newPredicate(func(value any) bool {
		text, ok := value.(string)
		return ok && expression.MatchString(text)
	}), err
}

func parseSelector(token string) (selector, error) {
	if !selectorSyntax.MatchString(token) || strings.Count(token, "*") > 1 {
		return nil, fmt.Errorf("expected a selector such as $.a.b, found %q", token)
	}
	var segments selector
	for _, match := range segmentSyntax.FindAllStringSubmatch(token, -1) {
		index, _ := strconv.Atoi(match[2]) // match[2] is not a number if the segment is a key or a wildcard.
		segments = append(segments, selectorSegment{key: match[1], index: index, isWildcard: match[2] == "*"})
	}
	return segments, nil
}
