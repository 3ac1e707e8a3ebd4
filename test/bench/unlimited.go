package main

import (
	_ "embed"
	"errors"
)

//go:embed contenders/pipe.sh
var pipeScript string

func measureUnlimited(l *lab, r *report) error {
	origin, results := l.newOrigin(), samples{}
	file, putErr := origin.put("large", noise("large", 1000*mb))
	url, err := l.serve(origin)
	if err := errors.Join(putErr, err); err != nil {
		return err
	}
	err = l.takeTurns(func(s site) error {
		took, err := download(s, url, file)
		results.add("ours", took.seconds)
		return err
	}, func(s site) error {
		seconds, err := s.time("/bin/bash", "-c", pipeScript, "pipe", url, sums(file))
		results.add("pipe", seconds)
		return errors.Join(err, file.checkIn(s.dir))
	})
	if err != nil {
		return err
	}
	ours, pipe := results.median("ours"), results.median("pipe")
	r.add("1 GB from an origin with no limits, against curl, tee and openssl", pipe/ours, atLeast(1, "%s× as fast"), "%.2f s and %.2f s", ours, pipe)
	return nil
}

func download(s site, url string, file object) (cost, error) {
	if err := s.configure(downloadsConfig(url, file)); err != nil {
		return cost{}, err
	}
	took, err := s.apply()
	return took, errors.Join(err, file.checkIn(s.dir))
}
