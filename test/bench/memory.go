package main

import (
	"errors"
	"fmt"
	"os"
)

const archiveFiles, archiveFileSize = 20_000, 1000

func measureMemory(l *lab, r *report) error {
	origin, results := l.newOrigin(), samples{}
	file, fileErr := origin.put("huge", noise("huge", 2000*mb))
	archive, archiveErr := origin.putArchive("many.tar.gz", archiveFiles, archiveFileSize)
	url, err := l.serve(origin)
	if err := errors.Join(fileErr, archiveErr, err); err != nil {
		return err
	}
	err = l.takeTurns(func(s site) error {
		took, err := download(s, url, file)
		results.add("download", took.peakMB)
		return err
	}, func(s site) error {
		peak, err := extractAndRepair(s, url, archive)
		results.add("archive", peak)
		return err
	})
	if err != nil {
		return err
	}
	r.add("Peak memory, 2 GB download", results.median("download"), atMost(64, "%s MB"), "")
	r.add("Peak memory, extracting and repairing 20,000 files", results.median("archive"), atMost(64, "%s MB"), "")
	return nil
}

func extractAndRepair(s site, url string, archive object) (peakMB float64, _ error) {
	config := fmt.Sprintf("downloads:\n  many: { url: %s/%s, sha256: %s, extract: { to: $SITE/tree } }\n", url, archive.name, archive.sha256)
	if err := s.configure(config); err != nil {
		return 0, err
	}
	extract, err := s.apply()
	if err != nil {
		return 0, err
	}
	if err := os.Truncate(s.path("tree/"+memberName(archiveFiles-1)), 0); err != nil {
		return 0, err
	}
	repair, err := s.apply()
	return max(extract.peakMB, repair.peakMB), errors.Join(err, checkAll(s.path("tree"), members(archiveFiles, archiveFileSize)))
}
