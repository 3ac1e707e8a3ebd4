package docker

import (
	"fmt"
	"strings"

	"github.com/docker/go-units"
)

// Progress is how far a pull has come.
type Progress struct {
	Layers, LayersDone int
	Downloaded         int64
	// Unpacking is set once nothing is left to download.
	Unpacking bool
}

func (p Progress) String() string {
	return fmt.Sprintf("%d of %d layers done, %s downloaded", p.LayersDone, p.Layers, units.HumanSize(float64(p.Downloaded)))
}

type pullMessage struct {
	ID, Status, Error string
	ErrorDetail       struct{ Message string }
	ProgressDetail    struct{ Current, Total int64 }
}

// isVerdict reports whether this is one of the messages that close a pull.
func (m pullMessage) isVerdict() bool {
	return strings.HasPrefix(m.Status, "Status: ") || strings.HasPrefix(m.Status, "Digest: ")
}

type layer struct {
	status              string
	current, downloaded int64
}

type layers map[string]layer

// update reports whether the message is news: some engines repeat themselves while they stand still.
func (l *layers) update(message pullMessage) bool {
	if message.ID == "" || strings.HasPrefix(message.Status, "Pulling from") {
		return false
	}
	if *l == nil {
		*l = layers{}
	}
	old := (*l)[message.ID]
	now := layer{status: message.Status, current: message.ProgressDetail.Current, downloaded: old.downloaded}
	if now.status == "Downloading" {
		now.downloaded = now.current
	}
	(*l)[message.ID] = now
	return now != old
}

func (l layers) progress() Progress {
	progress := Progress{Layers: len(l), Unpacking: true}
	for _, layer := range l {
		progress.Downloaded += layer.downloaded
		switch layer.status {
		case "Pull complete", "Already exists":
			progress.LayersDone++
		case "Verifying Checksum", "Download complete", "Extracting":
		default:
			progress.Unpacking = false
		}
	}
	return progress
}
