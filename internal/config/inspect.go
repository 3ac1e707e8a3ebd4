package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/template/parse"
)

// inspector walks a parse tree. It collects the names that the template uses, and routes all that
// the template prints, tests or repeats through our own functions.
type inspector struct {
	refs []Ref
	err  error
}

// visit is told whether dot is still the root: inside with and range it is not.
func (in *inspector) visit(node parse.Node, atRoot bool) {
	switch node := node.(type) {
	case *parse.ListNode:
		if node != nil {
			for _, child := range node.Nodes {
				in.visit(child, atRoot)
			}
		}
	case *parse.ActionNode:
		in.visit(node.Pipe, atRoot)
		if len(node.Pipe.Decl) == 0 {
			node.Pipe.Cmds = append(node.Pipe.Cmds, call(printFunction, node.Pos))
		}
	case *parse.IfNode:
		in.branch(&node.BranchNode, atRoot, atRoot)
	case *parse.WithNode:
		in.branch(&node.BranchNode, atRoot, false)
	case *parse.RangeNode:
		in.branch(&node.BranchNode, atRoot, false)
		count := &parse.ActionNode{NodeType: parse.NodeAction, Pos: node.Pos, Pipe: pipe(call(roundFunction, node.Pos))}
		node.List.Nodes = slices.Insert(node.List.Nodes, 0, parse.Node(count))
	case *parse.PipeNode:
		for _, command := range node.Cmds {
			in.command(command, atRoot)
		}
	case *parse.ChainNode:
		in.visit(node.Node, atRoot)
	case *parse.FieldNode:
		if atRoot {
			in.use(node.Ident)
		}
	case *parse.DotNode:
		if atRoot {
			in.use(nil)
		}
	case *parse.VariableNode:
		if node.Ident[0] == "$" {
			in.use(node.Ident[1:])
		}
	case *parse.TemplateNode:
		in.err = errors.New("template is not supported; use a var")
	}
}

func (in *inspector) branch(node *parse.BranchNode, atRoot, bodyAtRoot bool) {
	in.visit(node.Pipe, atRoot)
	in.visit(node.List, bodyAtRoot)
	in.visit(node.ElseList, atRoot)
	if node.NodeType != parse.NodeRange {
		node.Pipe.Cmds = append(node.Pipe.Cmds, call(conditionFunction, node.Pos))
	}
}

func (in *inspector) command(command *parse.CommandNode, atRoot bool) {
	for _, argument := range command.Args {
		in.visit(argument, atRoot)
	}
	if name, ok := command.Args[0].(*parse.IdentifierNode); ok && (name.Ident == "and" || name.Ident == "or") {
		for i := 1; i < len(command.Args); i++ {
			command.Args[i] = pipe(call(conditionFunction, command.Pos, command.Args[i]))
		}
	}
}

func (in *inspector) use(path []string) {
	if len(path) < 2 {
		in.err = fmt.Errorf(`.%s is not a value: name one, as in .vars.NAME or .secrets.NAME, or write {{ "{{" }} for literal braces`,
			strings.Join(path, "."))
	} else if ref := (Ref{Space: path[0], Name: path[1]}); !slices.Contains(in.refs, ref) {
		in.refs = append(in.refs, ref)
	}
}

func call(function string, at parse.Pos, arguments ...parse.Node) *parse.CommandNode {
	name := parse.NewIdentifier(function).SetPos(at)
	return &parse.CommandNode{NodeType: parse.NodeCommand, Pos: at, Args: append([]parse.Node{name}, arguments...)}
}

func pipe(command *parse.CommandNode) *parse.PipeNode {
	return &parse.PipeNode{NodeType: parse.NodePipe, Pos: command.Pos, Cmds: []*parse.CommandNode{command}}
}
