package main

import (
	"errors"
	"fmt"
	"strings"
)

func measureSteps(l *lab, r *report) error {
	seconds, peak := samples{}, samples{}
	converge := func(name string, count int) func(site) error {
		return func(s site) error {
			config, files := manySteps(count)
			if err := s.configure(config); err != nil {
				return err
			}
			took, err := s.apply()
			seconds.add(name, took.seconds)
			peak.add(name, took.peakMB)
			return errors.Join(err, checkAll(s.dir, files))
		}
	}
	if err := l.takeTurns(converge("few", 100), converge("many", 1000)); err != nil {
		return err
	}
	many, few := seconds.median("many"), seconds.median("few")
	r.add("1,000 steps against 100: time", many/few, atMost(12, "%s×"), "%.0f ms and %.0f ms", 1000*many, 1000*few)
	many, few = peak.median("many"), peak.median("few")
	r.add("1,000 steps against 100: memory", many/few, atMost(12, "%s×"), "%.0f MB and %.0f MB", many, few)
	return nil
}

// manySteps is templated files in chains of ten, so that the graph has both depth and width.
func manySteps(count int) (string, []object) {
	var config strings.Builder
	config.WriteString("vars: { greeting: hello }\nfiles:\n")
	files := make([]object, count)
	for i := range files {
		after := ""
		if i%10 != 0 {
			after = fmt.Sprintf(", after: [files.f%d]", i-1)
		}
		files[i].name = fmt.Sprintf("out/%d/f%d", i/10, i)
		files[i].sha256, _ = digestOf(strings.NewReader(fmt.Sprint("hello ", i)))
		fmt.Fprintf(&config, "  f%[1]d: { path: $SITE/%[2]s, template: '{{ .vars.greeting }} %[1]d'%[3]s }\n", i, files[i].name, after)
	}
	return config.String(), files
}
