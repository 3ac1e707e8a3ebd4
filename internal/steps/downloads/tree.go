package downloads

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"bootagent/internal/fetch/digest"
	"bootagent/internal/fetch/tree"
	"bootagent/internal/web"
)

func (j *job) convergeTree(ctx context.Context) error {
	summary := fmt.Sprintf("download %s and extract it to %s", web.SafeURL(j.request.URLs[0]), j.spec.target())
	isCurrent := j.record.Source == j.source
	var condition tree.Condition
	var err error
	if isCurrent {
		if condition, err = j.tree().Inspect(ctx, j.record.Tree); err != nil {
			return err
		}
	}
	switch {
	case condition.Damaged != "":
		summary += fmt.Sprintf(", since %s is modified or missing", filepath.Join(j.spec.target(), condition.Damaged))
		fallthrough
	case !isCurrent:
		err = j.task.Change(summary, func() error { return j.installTree(ctx) })
	case len(condition.Drifted) > 0:
		err = j.task.Change("set the mode and owner of files in "+j.spec.target(), func() error {
			return j.tree().Restore(j.record.Tree, condition.Drifted)
		})
	case condition.Reread:
		err = j.save(j.record)
	}
	if j.record.Source == j.source {
		j.task.SetFingerprint(string(j.record.Archive), j.spec.layout())
	} else {
		j.task.SetFingerprint(j.source) // A plan: the digest is not known, but will be another.
	}
	return err
}

func (j *job) installTree(ctx context.Context) error {
	packed, err := j.fetchArchive(ctx, j.tree().ArchivePath())
	if err != nil {
		return err
	}
	// The old digests are half of a large manifest's memory, and of no more use. Without them, a
	// later attempt finds the tree damaged and comes here again.
	for name, item := range j.record.Tree {
		item.Known = digest.Known{}
		j.record.Tree[name] = item
	}
	manifest, err := j.tree().Extract(ctx, packed.Archive, j.record.Tree)
	if err != nil {
		return fmt.Errorf("extract to %s: %w", j.spec.target(), err)
	}
	return j.save(record{Archive: packed.digest, Tree: manifest})
}

func (j *job) tree() tree.Tree {
	extract := j.spec.Extract
	return tree.Tree{
		Dir: string(extract.To), Name: url.PathEscape(j.name), BareName: bareName(j.request.URLs[0]),
		Selection: tree.Selection{Strip: int(extract.Strip), Members: texts(extract.Members), Exclude: texts(extract.Exclude)},
		Mode:      j.spec.Mode.Or(0), Owner: j.owner, RunsHere: j.spec.RunsHere,
	}
}

// bareName is what gunzip and its kin would call the content of the file at u.
func bareName(u *url.URL) string {
	name := path.Base(u.Path)
	if extension := path.Ext(name); slices.Contains([]string{".gz", ".xz", ".zst", ".zstd", ".bz2"}, extension) {
		return strings.TrimSuffix(name, extension)
	}
	return name
}

func texts(patterns []pattern) []string {
	var all []string
	for _, p := range patterns {
		all = append(all, string(p))
	}
	return all
}
