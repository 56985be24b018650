; One arm moves blocks between towers and a table of unlimited size.
(define (domain blocksworld)
  (:requirements :strips)
  (:predicates (on ?top ?below) (ontable ?block) (clear ?block) (holding ?block) (handempty))

  (:action pick-up
    :parameters (?block)
    :precondition (and (handempty) (ontable ?block) (clear ?block))
    :effect (and (not (handempty)) (not (ontable ?block)) (not (clear ?block))
                 (holding ?block)))

  (:action put-down
    :parameters (?block)
    :precondition (holding ?block)
    :effect (and (not (holding ?block))
                 (handempty) (ontable ?block) (clear ?block)))

  (:action stack
    :parameters (?top ?below)
    :precondition (and (holding ?top) (clear ?below))
    :effect (and (not (holding ?top)) (not (clear ?below))
                 (handempty) (on ?top ?below) (clear ?top)))

  (:action unstack
    :parameters (?top ?below)
    :precondition (and (handempty) (on ?top ?below) (clear ?top))
    :effect (and (not (handempty)) (not (on ?top ?below)) (not (clear ?top))
                 (holding ?top) (clear ?below))))
