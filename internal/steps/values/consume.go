package values

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"bootagent/internal/bootstrap"
	"bootagent/internal/cloud"
	"bootagent/internal/source"
)

// consumedKind is the state's directory of saved secrets.
const consumedKind = "consumed"

// consumed is the saved copy of a source. It belongs to the source and not to a step, since
// several steps may take fields from it.
type consumed struct {
	// InstanceID keeps a clone of this disk from using the copy.
	InstanceID string `json:"instance_id"`
	Source     string `json:"source"`
	Content    []byte `json:"content"`
	Deleted    bool   `json:"deleted"`
}

// consume returns the value from the saved copy, or else from the source, which it saves and deletes.
func (q query) consume(ctx context.Context, task *bootstrap.Task, cloud *cloud.Cloud) (string, error) {
	instanceID, err := cloud.InstanceID(ctx)
	if err != nil {
		return "", err
	}
	record, isSaved, err := q.loadCopy(task, instanceID)
	if err != nil {
		return "", err
	}
	found := finding{content: record.Content}
	if isSaved {
		found.value, err = q.pick(record.Content)
	} else {
		found, err = q.find(ctx, task)
	}
	if err != nil {
		return "", err // What is of no use is not consumed.
	}
	_, err = bootstrap.Shared(ctx, task, "consume "+string(q.from), func() (struct{}, error) {
		return struct{}{}, q.saveAndDelete(ctx, task, instanceID, found.content)
	})
	return found.value, err
}

// saveAndDelete can be cut off anywhere and run again: the copy is durable before the source goes.
func (q query) saveAndDelete(ctx context.Context, task *bootstrap.Task, instanceID string, content []byte) error {
	record, isSaved, err := q.loadCopy(task, instanceID)
	if err != nil || record.Deleted {
		return err
	}
	save := func() error { return task.State.Save(consumedKind, q.copyName(), record) }
	if !isSaved {
		record = consumed{InstanceID: instanceID, Source: string(q.from), Content: content}
		if err := task.Change("save a copy of "+q.from.Describe()+" for this instance", save); err != nil {
			return err
		}
	}
	return task.Change("delete "+q.from.Describe(), func() error {
		if err := q.deleteIfHolding(ctx, record.Content); err != nil {
			return fmt.Errorf("the secret is saved, but not yet deleted at its source: %w", err)
		}
		record.Deleted = true
		return save()
	})
}

// deleteIfHolding spares a value that was put there after ours was read: it is for someone else.
func (q query) deleteIfHolding(ctx context.Context, saved []byte) error {
	current, err := q.reader.Read(ctx, q.from)
	if errors.Is(err, source.ErrAbsent) || err == nil && !bytes.Equal(current, saved) {
		return nil
	}
	if err != nil {
		return err
	}
	return q.reader.Delete(ctx, q.from)
}

func (q query) loadCopy(task *bootstrap.Task, instanceID string) (record consumed, isSaved bool, err error) {
	isSaved, err = task.State.Load(consumedKind, q.copyName(), &record)
	if !isSaved || record.InstanceID != instanceID {
		return consumed{}, false, err
	}
	return record, true, nil
}

// copyName is a digest, because a source may be longer than a file's name can be.
func (q query) copyName() string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(q.from))) }
