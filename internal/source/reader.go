package source

import (
	"context"
	"errors"
	"fmt"
	"os"

	"bootagent/internal/cloud"
	"bootagent/internal/cloud/absent"
	"bootagent/internal/cloud/aws"
	"bootagent/internal/cloud/gcp"
	"bootagent/internal/web"
)

// ErrAbsent matches the error for a source whose store answered that it has no such thing.
// A denial, or a store that cannot be reached, never matches.
var ErrAbsent = absent.Err

// MaxSize is the most that a value, or a config without its wrappers, may hold.
const MaxSize = 1 << 20

// Reader reaches every kind of source. Each method makes one attempt and marks its error for
// the retry policy. It is safe for concurrent use.
type Reader struct {
	cloud *cloud.Cloud
	web   *web.Client
}

// NewReader returns a Reader. It does no I/O.
func NewReader(cloud *cloud.Cloud, web *web.Client) *Reader { return &Reader{cloud: cloud, web: web} }

// Read returns what a source holds, byte for byte.
func (r *Reader) Read(ctx context.Context, ref Ref) ([]byte, error) {
	at, err := ref.parse()
	if err != nil {
		return nil, fmt.Errorf("the source: %w", err)
	}
	return r.read(ctx, at, MaxSize)
}

func (r *Reader) read(ctx context.Context, at location, limit int) ([]byte, error) {
	switch at.scheme {
	case "ssm":
		return r.cloud.AWS.ReadParameter(ctx, at.parameter())
	case "aws-secret":
		return r.cloud.AWS.ReadSecret(ctx, at.awsSecret())
	case "gcp-secret":
		return r.cloud.GCP.ReadSecret(ctx, at.gcpSecret())
	case "ec2":
		content, err := r.cloud.AWS.Metadata(ctx, at.name)
		return item(content, err, "EC2 metadata has no item "+at.name)
	case "ec2-tag":
		return r.readTag(ctx, at.name)
	case "gce":
		content, err := r.cloud.GCP.Metadata(ctx, at.name)
		return item(content, err, "GCE metadata has no item "+at.name)
	case "file":
		return readFileSource(ctx, at.name, limit)
	case "env":
		if value, set := os.LookupEnv(at.name); set {
			return []byte(value), nil
		}
		return nil, absent.Errorf("the environment variable %s is not set", at.name)
	}
	return r.readURL(ctx, at.url, limit)
}

// Write stores a value in SSM, as a SecureString, or as a new version in Secret Manager.
func (r *Reader) Write(ctx context.Context, ref Ref, value []byte) error {
	if err := ref.ValidateWrite(); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	at, _ := ref.parse()
	if at.scheme == "ssm" {
		return r.cloud.AWS.WriteParameter(ctx, at.parameter(), value)
	}
	return r.cloud.GCP.WriteSecret(ctx, at.gcpSecret(), value)
}

// Delete removes what Read would return. A source that is absent already is no error.
func (r *Reader) Delete(ctx context.Context, ref Ref) error {
	if err := ref.ValidateDelete(); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	at, _ := ref.parse()
	switch at.scheme {
	case "ssm":
		return r.cloud.AWS.DeleteParameter(ctx, at.parameter())
	case "aws-secret":
		return r.cloud.AWS.DeleteSecret(ctx, at.awsSecret())
	case "gcp-secret":
		return r.cloud.GCP.DestroySecret(ctx, at.gcpSecret())
	}
	return deleteFile(at.name)
}

// readTag says when no tag shows at all, since EC2 hides them unless it is told otherwise.
func (r *Reader) readTag(ctx context.Context, key string) ([]byte, error) {
	content, err := r.cloud.AWS.Metadata(ctx, "tags/instance/"+key)
	if errors.Is(err, ErrAbsent) {
		switch _, err := r.cloud.AWS.Metadata(ctx, "tags/instance"); {
		case errors.Is(err, ErrAbsent):
			return nil, absent.Errorf("the instance's metadata shows no tags, so none named %s; set InstanceMetadataTags to enabled in its metadata options", key)
		case err != nil:
			return nil, err
		}
	}
	return item(content, err, "the instance has no tag "+key)
}

func item(content string, err error, whenAbsent string) ([]byte, error) {
	if errors.Is(err, ErrAbsent) {
		return nil, absent.Errorf("%s", whenAbsent)
	}
	return []byte(content), err
}

func (at location) parameter() aws.Parameter {
	return aws.Parameter{Name: at.name, Region: at.region, KMSKey: at.kmsKey}
}

func (at location) awsSecret() aws.Secret {
	return aws.Secret{ID: at.name, Region: at.region, Version: at.version, Stage: at.stage}
}

func (at location) gcpSecret() gcp.Secret {
	return gcp.Secret{Name: at.name, Project: at.project, Region: at.region, Version: at.version}
}
