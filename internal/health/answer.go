package health

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
)

const longestLine = 1 << 20

// checkAnswer goes line by line, since a page of metrics can be long. Its errors quote none of it.
func (p Probe) checkAnswer(answer io.Reader) error {
	if p.Matches == "" && p.NotMatches == "" {
		return nil
	}
	wanted, wantedErr := regexp.Compile(string(p.Matches))
	unwanted, unwantedErr := regexp.Compile(string(p.NotMatches))
	if err := errors.Join(wantedErr, unwantedErr); err != nil {
		return err
	}
	found, lines := p.Matches == "", bufio.NewScanner(answer)
	lines.Buffer(nil, longestLine)
	for number := 1; lines.Scan(); number++ {
		if p.NotMatches != "" && unwanted.Match(lines.Bytes()) {
			return fmt.Errorf("line %d of the answer matches %s", number, p.NotMatches)
		}
		found = found || wanted.Match(lines.Bytes())
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("read the answer: %w", err)
	}
	if !found {
		return fmt.Errorf("no line of the answer matches %s", p.Matches)
	}
	return nil
}
