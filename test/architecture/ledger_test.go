package architecture_test

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// editorsOfAll may assign the fields of every section.
var editorsOfAll = []string{"ledger", "ledgersync", "ledgerstore"}

// exceptions lists the assignments that a section's comment does not allow, as "file: field".
var exceptions = []string{
	// The snapshot has methods that keep these fields the same in a group's ledger and in those that it shares.
	"internal/group/ledgers.go: Decommission",
	"internal/group/ledgers.go: Reservation",
	// This is a copy that is compared, and never stored.
	"internal/controller/ledger.go: Members",
}

// editors returns, for each field of Ledger and Record, the packages that its section's comment names.
func editors(files []source) map[string][]string {
	structs, comments, packages := map[string]*ast.StructType{}, map[string]string{}, map[string]bool{}
	for _, file := range files {
		packages[file.pkg()] = true
		for node := range ast.Preorder(file.File) {
			decl, ok := node.(*ast.GenDecl)
			if !ok || decl.Tok != token.TYPE || file.pkg() != "ledger" {
				continue
			}
			spec, _ := decl.Specs[0].(*ast.TypeSpec)
			structs[spec.Name.Name], _ = spec.Type.(*ast.StructType)
			comments[spec.Name.Name] = decl.Doc.Text()
		}
	}
	named := func(comment string) []string {
		_, clause, _ := strings.Cut(strings.ReplaceAll(comment, "\n", " "), " by ")
		words := regexp.MustCompile(`\w+`).FindAllString(clause, -1)
		return slices.DeleteFunc(words, func(word string) bool { return !packages[word] })
	}
	allowed := map[string][]string{}
	for _, parent := range []string{"Ledger", "Record"} {
		var comment string // One comment may cover several fields.
		for _, field := range structs[parent].Fields.List {
			comment = cmp.Or(field.Doc.Text(), comment)
			if len(field.Names) == 0 {
				section := types.ExprString(field.Type)
				for _, name := range append(fieldNames(structs[section]), section) {
					allowed[name] = named(comments[section])
				}
			} else if _, own, found := strings.Cut(comment, field.Names[0].Name); found {
				own, _, _ = strings.Cut(own, ",")
				allowed[field.Names[0].Name] = named(own)
			}
		}
	}
	return allowed
}

func fieldNames(s *ast.StructType) (names []string) {
	for _, field := range s.Fields.List {
		for _, name := range field.Names {
			names = append(names, name.Name)
		}
	}
	return names
}

// ledgerVariables holds the names that stand for a ledger or a record in one declaration.
type ledgerVariables map[string]bool

// holds guesses, without type checking, whether an expression is a ledger, a record or the map of records.
func (vars ledgerVariables) holds(expr ast.Expr) bool {
	switch e := expr.(type) {
	case *ast.Ident:
		return vars[e.Name]
	case *ast.SelectorExpr:
		name := e.Sel.Name
		return name == "Ledger" || name == "Shared" || name == "record" || types.ExprString(e) == "ledger.Record" ||
			(name == "Zones" && vars.holds(e.X))
	case *ast.CompositeLit:
		return vars.holds(e.Type)
	}
	return operand(expr) != nil && vars.holds(operand(expr))
}

// operand returns x for *x, &x, (x), x[i] and x.f, and otherwise nil.
func operand(expr ast.Expr) ast.Expr {
	switch e := expr.(type) {
	case *ast.StarExpr:
		return e.X
	case *ast.UnaryExpr:
		return e.X
	case *ast.ParenExpr:
		return e.X
	case *ast.IndexExpr:
		return e.X
	case *ast.SelectorExpr:
		return e.X
	}
	return nil
}

func (vars ledgerVariables) declare(names []*ast.Ident, typ ast.Expr) {
	for _, name := range names {
		vars[name.Name] = vars[name.Name] || vars.holds(typ)
	}
}

// assignedFields returns the fields of a ledger or a record that a declaration assigns, in whole or in part.
func assignedFields(decl ast.Decl) (fields []string) {
	vars := ledgerVariables{}
	var targets []ast.Expr
	for node := range ast.Preorder(decl) {
		switch n := node.(type) {
		case *ast.Field:
			vars.declare(n.Names, n.Type)
		case *ast.ValueSpec:
			vars.declare(n.Names, n.Type)
		case *ast.IncDecStmt:
			targets = append(targets, n.X)
		case *ast.AssignStmt:
			targets = append(targets, n.Lhs...)
			for i, value := range n.Rhs {
				if name, ok := n.Lhs[i].(*ast.Ident); ok {
					vars.declare([]*ast.Ident{name}, value)
				}
			}
		}
	}
	for _, target := range targets {
		for ; target != nil; target = operand(target) {
			if selector, ok := target.(*ast.SelectorExpr); ok && vars.holds(selector.X) {
				fields = append(fields, selector.Sel.Name)
			}
		}
	}
	return fields
}

func TestALedgerSectionIsAssignedOnlyByThePackagesThatItsCommentNames(t *testing.T) {
	files := product(t)
	allowed := editors(files)
	require.Equal(t, []string{"budget", "rollout"}, allowed["Claims"])
	require.Equal(t, []string{"mirror"}, allowed["Cleanup"])
	require.Equal(t, []string{"rollout"}, allowed["Release"])

	found := map[string]bool{}
	for _, file := range files {
		for _, decl := range file.Decls {
			for _, field := range assignedFields(decl) {
				packages, inSection := allowed[field]
				if inSection && !slices.Contains(slices.Concat(packages, editorsOfAll), file.pkg()) {
					found[file.path+": "+field] = true
				}
			}
		}
	}
	assert.ElementsMatch(t, exceptions, slices.Collect(maps.Keys(found)))
}

func TestWhichAssignmentsCountAsEditsOfALedger(t *testing.T) {
	for body, want := range map[string][]string{
		"snap.Ledger.Hold = hold":                            {"Hold"},
		"snap.Ledger.Claims[0].At = now":                     {"Claims"},
		"l := &snap.Ledger; l.Notes, l.Last = nil, last":     {"Notes", "Last"},
		"edit(func(l *ledger.Ledger) { l.Drain = drain })":   {"Drain"},
		"edit(func(r *ledger.Record) { r.Cleanup.Done++ })":  {"Cleanup"},
		"r := snap.Ledger.Zones[name]; r.Unpublished = true": {"Unpublished"},
		"report.Notes = snap.Ledger.Notes":                   nil,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func f() {"+body+"}", 0)
		require.NoError(t, err)
		assert.Equal(t, want, assignedFields(file.Decls[0]), body)
	}
}
