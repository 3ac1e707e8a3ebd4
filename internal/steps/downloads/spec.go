package downloads

import (
	"bootagent/internal/config"
	"bootagent/internal/host/account"
	"bootagent/internal/secrets"
)

// Spec is one entry of the downloads section.
type Spec struct {
	URLs    []secrets.Value              `key:"url,required,single" doc:"Where the file is: an https://, http://, s3:// or gs:// URL, or a list of mirrors to try in order."`
	Headers map[headerName]secrets.Value `key:"headers" doc:"Request headers, sent only to the scheme, host and port of the first http(s) URL."`

	SHA256     *Digests   `key:"sha256" doc:"The file's SHA-256 in hex, or a map of them by architecture."`
	SHA512     *Digests   `key:"sha512" doc:"The file's SHA-512 in hex, or a map of them by architecture."`
	Checksums  *Checksums `key:"checksums" doc:"A published checksum file that holds the digest: its URL, or a map."`
	Unverified bool       `key:"unverified" doc:"True accepts a file that has no digest."`

	Path       config.Path `key:"path" doc:"Where to put the file."`
	Decompress bool        `key:"decompress" doc:"True puts the content of a gzip, xz, zstd or bzip2 file at path. The digest is still that of the download."`
	Extract    *Extract    `key:"extract" doc:"Unpacks a tar or zip archive, or a compressed file: the directory, or a map."`

	MaxUnpackedSize config.Size   `key:"max_unpacked_size" doc:"The most that the download may unpack to, such as 20GiB, in place of 128 MiB plus 200 times its size."`
	Mode            *config.Mode  `key:"mode" doc:"The file's mode, 0644 by default. With extract, it replaces the mode of every file in the archive."`
	Owner           account.Owner `key:"owner" doc:"The owner, as user or user:group, of the file or of all that is extracted."`
	RunsHere        bool          `key:"runs_here" default:"true" doc:"False accepts programs for another architecture, or on a noexec mount."`
}

// Digests is one digest, or one for each architecture.
type Digests struct {
	Any   string `key:",short"`
	AMD64 string `key:"amd64" doc:"The digest on x86-64 machines."`
	ARM64 string `key:"arm64" doc:"The digest on 64-bit Arm machines."`
}

// Checksums is a checksum file, and how to trust it.
type Checksums struct {
	URLs       []secrets.Value `key:"url,required,single,short" doc:"The checksum file's URL, or a list of mirrors."`
	Entry      string          `key:"entry" doc:"The download's name in the checksum file, if that is not the end of its URL."`
	Key        string          `key:"key" doc:"The text of an armored OpenPGP or a minisign public key that must have signed the checksum file."`
	Signatures []secrets.Value `key:"signature,single" doc:"The URL of the detached signature, or a list of mirrors. Leave it out for a clearsigned file."`
}

// Extract says where an archive goes, and which parts of it.
type Extract struct {
	To      config.Path `key:"to,required,short" doc:"The directory to unpack into. Files in it that the archive does not supply are kept."`
	Strip   uint8       `key:"strip" doc:"How many leading components to drop from each name, as tar --strip-components does."`
	Members []pattern   `key:"members,single" doc:"Names or globs, after strip, of the only files and directories to unpack. Each must match."`
	Exclude []pattern   `key:"exclude,single" doc:"Names or globs, after strip, of files and directories to leave out."`
}
